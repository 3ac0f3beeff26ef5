targets: [sim-openai:careful]
