# yaml-language-server: $schema=schemas/project.json

# What `evalmatrix run` runs without -t. These three are simulated: they need no key, and say nothing about real models.
# For a real one, set its key (see providers/) and name it as provider:model, such as openai:gpt-6-luna.
targets:
  - sim-openai:careful
  - sim-anthropic:careful
  - sim-google:careful

# Each case gets 5 trials, and up to 40 while more can settle a comparison. To fix the number, or to spend less:
# trials: 10
# trials: auto
