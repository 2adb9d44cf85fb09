# The authors' cot model: pretrained GPT-2, 12 layers of width 768.
defaults: [gpt2, _self_]

name: paper_cot
pretrained: openai-community/gpt2
dropout: 0.1
standardise: false
