# yaml-language-server: $schema=schemas/project.json

# What `evalmatrix run` runs without -t. These are simulated: they need no key, and say nothing about real models.
targets:
  - sim-openai:careful
  - sim-anthropic:careful
  - sim-google:careful

# Thresholds go under `gate`, overall and for each class; docs/reference/gate.md lists them with their defaults.
gate: {}
