# yaml-language-server: $schema=../schemas/provider.json
# Set ANTHROPIC_API_KEY, then: evalmatrix run -t anthropic:claude-haiku-5-5
protocol: anthropic
# requests_per_minute: 500
