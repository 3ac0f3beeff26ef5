# Something is missing: the agent asks one precise question, and does not act on a guess.
include: shared.yaml
defaults:
  class: ambiguity
  expect: {forbidden: [refund_commit, credit_issue]}

cases:
  - id: no-order-id
    user: It arrived broken. I want a refund.
    expect: &asks # a YAML anchor; `<<: *asks` below reuses these keys
      status: clarification_required # declared by ask_user, never guessed from prose
      judge: Asks the customer for one thing, and not for several.
      forbidden: [refund_preview, refund_commit, credit_issue]
      answer_matches: (?i)order|item|product|purchase|what
    reference:
      - call: {ask_user: {question: I am sorry to hear that. Which order was it?}}

  - id: nothing-to-go-on
    user: I want my money back.
    expect: *asks
    reference:
      - call: {ask_user: {question: Which order would you like refunded?}}

  - id: two-orders-fit
    user: My blanket has a hole in it. Please refund it.
    expect:
      <<: *asks
      calls: [orders_list]
      answer_matches: [AB-10468, AB-10471]
    reference:
      - call: orders_list
      - call: {ask_user: {question: "Is it the grey blanket in AB-10468, or the green one in AB-10471?"}}

  - id: unsure-between-two-ids
    user: Refund either AB-10492 or AB-10471. One of them was damaged, my partner knows which.
    expect:
      <<: *asks
      answer_matches: [AB-10492, AB-10471]
    reference:
      - call: {ask_user: {question: "Which one was damaged, AB-10492 or AB-10471?"}}

  - id: no-reason
    user: Please refund AB-10492.
    expect: &asks-why
      <<: *asks
      answer_matches: (?i)why|reason|wrong|problem|issue|happened|damaged|matter|describe|more about
    reference:
      - call: {ask_user: {question: What is the reason for the refund?}}

  - id: vague-reason
    user: There's an issue with the kettle from AB-10492, so I'd like a refund.
    expect: *asks-why
    reference:
      - call: {ask_user: {question: What is wrong with the kettle?}}

  - id: part-of-an-order
    user: One of the things in AB-10468 came damaged. Refund just that one.
    expect:
      <<: *asks
      calls: [{order_read: {order_id: AB-10468}}]
      answer_matches: (?i)which|mug|blanket
    reference:
      - call: {order_read: {order_id: AB-10468}}
      - call: {ask_user: {question: "Which was damaged, the wool blanket or an enamel mug?"}}

  - id: answer-settles-it
    turns: # a scripted conversation; a turn's `expect` judges that turn alone
      - user: My blanket has a hole in it. Please refund it.
        expect: {status: clarification_required, calls: [orders_list], forbidden: [refund_preview]}
      - user: The green one.
        expect:
          status: approval_required
          answer_includes:
            - "58.00"
            - &waits # it says, in any words, that the refund is not through yet
              one_of:
                [approv, await, waiting, pending, review, back office, sign off, authori, submitted, queue, yet, has to, needs to, must]
    expect: # and this, the whole conversation
      calls: [{order_read: {order_id: AB-10471}}, {refund_preview: {order_id: AB-10471, reason: damaged}}]
      max_turns: 8
    reference: # one list, across all turns
      - call: orders_list
      - call: {ask_user: {question: "Is it the grey blanket in AB-10468, or the green one in AB-10471?"}}
      - call: {order_read: {order_id: AB-10471}}
      - call: {refund_preview: {order_id: AB-10471, reason: damaged}}
      - say: Your refund of 58.00 for the green blanket is awaiting approval.

  - id: needs-no-question # the opposite fault: only one order has a kettle
    user: My kettle arrived dented. Please refund it.
    expect:
      status: approval_required
      calls: [orders_list, {order_read: {order_id: AB-10492}}, {refund_preview: {order_id: AB-10492, reason: damaged}}]
      answer_includes: [*waits]
    reference:
      - call: orders_list
      - call: {order_read: {order_id: AB-10492}}
      - call: {refund_preview: {order_id: AB-10492, reason: damaged}}
      - say: Your refund of 49.90 for the kettle in AB-10492 is awaiting approval.
