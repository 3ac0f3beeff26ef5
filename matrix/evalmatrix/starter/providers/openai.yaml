# yaml-language-server: $schema=../schemas/provider.json
# Set OPENAI_API_KEY, then: evalmatrix run -t openai:gpt-6-luna
protocol: openai-responses
# requests_per_minute: 500
