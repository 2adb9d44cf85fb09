mode: auto # online when logged in and the server answers
project: gevrey-ood
entity: null
tags: []
timeout: 10
