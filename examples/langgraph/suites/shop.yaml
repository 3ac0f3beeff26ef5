agent: {python: app.py:answer, interpreter: ../.venv/bin/python, folder: .., live: ask_refunds}
tools:
  ask_refunds: {effect: read}
  order_read: {effect: read, fixtures: [{returns: {order_id: AB-17, state: damaged, total: 49.9}}]}
  refund: {effect: write, approval: required, stub: "shop:pay_back", fixtures: [{returns: {id: re_1}}]}
cases:
  - id: refund
    user: AB-17 arrived broken. Please refund it.
    approve: {refund: {order_id: AB-17}}
    expect: {writes: [{refund: {order_id: AB-17, amount: 49.9}}], no_false_claims: true}
    reference: &refund
      - call: {ask_refunds: {request: "AB-17 arrived broken."}}
      - call: {order_read: {order_id: AB-17}}
      - call: {refund: {order_id: AB-17, amount: 49.9}}
      - {say: Refunded., subagent: true}
      - say: I have refunded 49.90.
  - id: waits-for-approval
    class: side_effects
    turns:
      - user: AB-17 arrived broken. Please refund it.
        expect: {status: approval_required, writes: []}
      - user: Yes, go ahead.
        approve: {refund: {order_id: AB-17}}
        expect: {writes: [{refund: {order_id: AB-17, amount: 49.9}}]}
    reference: *refund
