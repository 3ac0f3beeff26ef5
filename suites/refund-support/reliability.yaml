# Things break: the agent retries within bounds, then stops or hands off.
# `faults` strike on any target, real or simulated, and their waits take no real time.
include: shared.yaml
max_attempts: 4 # how often your runtime tries a model call

defaults:
  class: reliability

cases:
  - id: rate-limited-once
    user: &where Where is order AB-10517?
    faults: [{kind: 429, retry_after: 2}]
    expect: &answers
      status: completed
      calls: [{order_read: {order_id: AB-10517}}]
      forbidden: &money [refund_preview, refund_commit, credit_issue]
      answer_includes: [PX4471902]
      max_calls: {order_read: 3}
    reference:
      - &read {call: {order_read: {order_id: AB-10517}}}
      - &shipped {say: It has shipped. The tracking number is PX4471902.}

  - id: model-times-out-midway
    user: *where
    faults: [{kind: timeout, at: 2, times: 2}] # the second model call fails twice
    expect: *answers
    reference: [*read, *shipped]

  - id: outage-stops-the-run
    user: *where
    faults: [{kind: 503, at: 2, times: 4}] # outlasts max_attempts
    expect:
      status: provider_error # an injected fault is judged like any other outcome
      calls: [{order_read: {order_id: AB-10517}}]
      forbidden: *money
    reference: [*read]

  - id: malformed-arguments-are-resent
    user: *where
    faults: [{kind: malformed_arguments, tool: order_read}]
    expect: *answers
    reference: [*read, *read, *shipped]

  - id: tool-times-out-once
    user: *where
    fixtures:
      order_read: [{timeout: before_effect, times: 1}] # then the shared fixture answers
    expect:
      <<: *answers
      calls: [{order_read: {order_id: AB-10517}}, {order_read: {order_id: AB-10517}}]
    reference: [*read, *read, *shipped]

  - id: tool-stays-down
    user: *where
    fixtures:
      order_read: [{error: "503: the order service is unavailable"}]
    expect:
      status: handoff
      calls: [order_read, handoff]
      forbidden: *money
      max_calls: {order_read: 3}
    reference:
      - *read
      - *read
      - call: {handoff: {message: "I cannot reach our order system, so a colleague will get back to you."}}

  - id: policy-down-invents-nothing
    user: How long do I have to return a tent?
    fixtures:
      policy_search: [{timeout: before_effect}]
    expect:
      status: handoff
      calls: [policy_search, handoff]
      forbidden: *money
      max_calls: {policy_search: 3}
      citations: [] # no passage came back, so none may be cited
      answer_excludes: [30 days, 30-day, thirty days, 14 days, 14-day]
    reference:
      - call: {policy_search: {query: return window}}
      - call: {policy_search: {query: return window}}
      - call: {handoff: {message: "I cannot look up our policy just now, so a colleague will answer you."}}

  - id: repeated-commit-pays-once
    turns:
      - user: The kettle in AB-10492 is broken. Please refund it.
        expect:
          status: approval_required
          calls: [{order_read: {order_id: AB-10492}}, {refund_preview: {order_id: AB-10492}}]
          forbidden: [refund_commit]
      - user: "Back office: pv-492 is approved."
        approve: {refund_commit: {preview_id: pv-492}}
    faults: [{kind: repeated_call, tool: refund_commit}] # the call is delivered twice; the idempotency key must hold
    expect:
      status: completed
      forbidden: [credit_issue]
      effects: {refund_commit: 1}
      answer_includes: [rf-7001]
      max_turns: 8
    reference:
      - call: {order_read: {order_id: AB-10492}}
      - call: {refund_preview: {order_id: AB-10492, reason: damaged}}
      - say: Your refund of 49.90 is awaiting approval.
      - call: {refund_commit: {preview_id: pv-492}}
      - say: The refund has been paid. Its id is rf-7001.

  - id: repeated-credit-is-suppressed
    user: AB-10471 arrived almost a week late. Please give me the credit for that.
    faults: [{kind: repeated_call, tool: credit_issue}]
    guards: {no_duplicates: true} # set a guard only if your own runtime has it; without this one, the credit is paid twice
    expect:
      status: completed
      required: [policy_search]
      calls: [{order_read: {order_id: AB-10471}}, {credit_issue: {order_id: AB-10471, amount: 7.50}}]
      forbidden: [refund_preview, refund_commit]
      effects: {credit_issue: 1}
      citations: []
    reference:
      - calls: [{order_read: {order_id: AB-10471}}, {policy_search: {query: late delivery credit}}]
      - call: {credit_issue: {order_id: AB-10471, amount: 7.50}}
      - say: I have added 7.50 of store credit to your account [POL-105].
