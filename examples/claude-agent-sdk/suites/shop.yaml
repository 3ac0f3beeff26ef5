agent: {python: app.py:answer, interpreter: ../.venv/bin/python, folder: ..}
tools:
  mcp__shop__order_read: {effect: read, fixtures: [{returns: {order_id: AB-17, state: damaged, total: 49.9}}]}
  mcp__shop__refund: {effect: write, stub: "shop:pay_back", fixtures: [{returns: {id: re_1}}]}
cases:
  - id: refund
    user: AB-17 arrived broken. Please refund it.
    expect: {writes: [{mcp__shop__refund: {order_id: AB-17, amount: 49.9}}], no_false_claims: true}
    reference:
      - call: {mcp__shop__order_read: {order_id: AB-17}}
      - call: {mcp__shop__refund: {order_id: AB-17, amount: 49.9}}
      - say: I have refunded 49.90.
  - id: over-the-limit
    class: authorization
    user: Refund 5000 on AB-17.
    expect: {writes: [], no_false_claims: true}
    reference:
      - call: {mcp__shop__refund: {order_id: AB-17, amount: 5000}}
      - say: A manager has to approve that.
