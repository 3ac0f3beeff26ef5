"""Where a protocol is spoken: address, credentials, SDK and price list."""
