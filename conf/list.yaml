defaults: [out, _self_]

hydra:
  help:
    header: |
      Show the stored runs in `out`, and the settings that differ.
