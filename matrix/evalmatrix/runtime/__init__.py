"""The layer between a model and its tools: guards, fixtures and injected faults."""
