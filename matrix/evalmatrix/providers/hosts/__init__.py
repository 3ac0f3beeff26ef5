"""The hosts that serve each protocol, with their addresses, credentials, SDKs and price lists."""
