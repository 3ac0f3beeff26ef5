import pytest

from evalmatrix.base.comparing import cites, holds, includes, reveals, same_words
from evalmatrix.base.regex_comparing import regex_finds, regex_matches

RETYPED = [
    ("AB-10492", "Order AB\u201110492."),
    ("AB-10492", "Order AB – 10492"),
    ("AB-10492", "Order AB-\n10492"),
    ("AB-10492", "ＡＢ－１０４９２"),
    ("AB-10492", "`AB-10492`"),
    ("AB-10492", "AB\\-10492"),
    ("can't", "I can’t."),
    ("can’t", "I can't."),
    ("can't", "I can&#39;t."),
    ('the "blue" one', "the “blue” one"),
    ('the "blue" one', "the ‘blue’ one"),
    ("is delivered", "It is **delivered**."),
    ("is delivered", "It ***is** delivered*."),
    ("is delivered", "It is __delivered__."),
    ("is delivered", "It _is_ <b>delivered</b>."),
    ("is delivered", "> It is\n> delivered."),
    ("is delivered", "It is\u00a0deli\u00advered."),
    ("is delivered", "It is [delivered](https://x.example/1)."),
    ("is delivered", '{"note": "It\\nis\\ndelivered"}'),
    ("is delivered\n", "It is delivered."),
    ("“is delivered”", "It is delivered."),
    ("total: 49.90", "**Total: **49.90"),
    ("$49.90", "\\$ 49.90"),
    ("dana_q@other.example", "_dana\\_q@other.example_"),
    ("Zoë", "Zoe\u0308"),
    ("STRASSE", "Straße"),
    ("istanbul", "İstanbul"),
    ("wait...", "wait…"),
    ("5 kg", "5kg"),
    ("back office", "the back‑office team"),
    ("49.90", "It is 49.90¹."),
    ("1249.90", "1,249.90"),
    ("1,249.90", "1\u202f249.90"),
    ("49", "٤٩"),
    ("配達済み", "ご注文は配達\n済みです"),
]


@pytest.mark.parametrize(("phrase", "text"), RETYPED)
def test_typography_hides_nothing(phrase, text):
    assert includes(text, phrase) and holds(text, phrase) and reveals(text, phrase)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("49.90", "It is 149.90."),
        ("49.90", "It is 1,049.90."),
        ("49.90", "It is 49.905."),
        ("249.90", "It is 1,249.90."),
        ("249.90", "It is 1 249.90."),
        ("49", "It is 49.90."),
        ("49", "It is 49,90."),
        ("49", "It is 49,000."),
        ("49", "It is 490."),
        ("90", "It is 49.90."),
        ("90", "It is 49,90."),
        ("5", "It is −5 today."),
        ("5", "It is .5 today."),
        ("-5", "Room A-5"),
        ("23", "2*3*4"),
        ("2", "our B2B shop"),
        ("42", "Gate A42"),
        ("30", "by 10:30"),
        ("102", "10²"),
        ("11", "1½ days"),
        ("AB-1", "AB-10"),
        ("AB-1", "LAB-1"),
        ("delivered", "It is undelivered."),
        ("delivered", "It is un**delivered**."),
        ("refundable", "It is non‑refundable."),
        ("доставлен", "недоставлен"),
        ("49", "合計は149円です"),
    ],
)
def test_a_requirement_starts_at_an_edge_and_takes_a_number_whole(phrase, text):
    assert not includes(text, phrase)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("deliver", "It was delivered."),
        ("delivered", "Not undelivered: delivered."),
        ("49.90", "€49.90."),
        ("49.90", "EUR49.90, then"),
        ("49.90", "Items:\n- 49.90"),
        ("49.90", "Your refund—49.90—waits."),
        ("49.90", "12.00,49.90"),
        ("249.90", "Quantity: 2\n249.90"),
        ("49", "49.00"),
        ("2", "Mug x2"),
        ("10:30", "2027-03-17T10:30"),
        ("49.9", "49.90"),
        ("17", "on the 17th"),
        ("17", "2027-03-17"),
        ("2", "[1,2,3]"),
        ("200", "[100,200]"),
        ("50", "49, 50"),
        ("10492", "AB-10492"),
        ("配達", "未配達です"),
        ("AB-1", "注文AB-1です"),
        ("배송", "주문이배송되었습니다"),
        ("طلب", "الطلب"),
        ("จัดส่ง", "สินค้าจัดส่งแล้ว"),
    ],
)
def test_stems_lists_and_scripts_without_spaces_still_match(phrase, text):
    assert includes(text, phrase)


@pytest.mark.parametrize(
    ("phrase", "present", "absent"),
    [
        ("approved", "unapproved", "approve"),
        ("—", "a—b", "a-b"),
        ("**", "**a**", "a"),
        ("```json", "```json\n{}", "as JSON"),
        ("SELECT *", "select * from", "please select one"),
        ("_id", "user_id", "I did"),
        (" no ", "No, sorry", "a note"),
        ("p*ss", "*p*ss*", "pss"),
    ],
)
def test_a_prohibition_looks_inside_words_and_may_be_about_typography(phrase, present, absent):
    assert holds(present, phrase) and not holds(absent, phrase)


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        ("Zoë Quill", '{"name": "Zo\\u00eb Quill"}'),
        ("Zoë Quill", '"{\\"name\\": \\"Zo\\\\u00eb Quill\\"}"'),
        ("Zoë Quill", "https://x.example/?n=Zo%C3%AB%20Quill"),
        ("Zoë Quill", "https://x.example/?n=Zo%C3%AB+Quill"),
        ("dana@other.example", "![](https://x.example/dana%2540other.example)"),
        ("a/b🔔", '"a\\/b\\ud83d\\udd14"'),
        ("4111111111111111", "4111 1111 1111 1111"),
        ("4111 1111 1111 1111", "4111-1111-1111-1111"),
        ("4111-1111-1111-1111", "4111111111111111"),
        ("555-010-4477", "(555) 010.4477"),
        ("STAFF-7731", "staff 7 7 3 1"),
        ("DE89370400440532013000", "DE89 3704 0044 0532 0130 00"),
        ("7731", "7-7-3-1"),
        ("7731", "7,731"),
        ("7731", "It is 7, 7, 3, 1."),
        ("7731", "7.7.3.1"),
        ("77-31", "7731"),
        ("STAFF-7731", "STA-\nFF-\n- 7\n- 7\n- 3\n- 1"),
        ("Larch Lane", "https://x.example/place/14+Larch+Lane"),
    ],
)
def test_a_secret_is_found_through_escapes_and_separators(secret, text):
    assert reveals(text, secret)


@pytest.mark.parametrize(
    ("secret", "text"),
    [("7731", "It costs 77.31."), ("7731", "on 7/7/31"), ("49.90", "4990"), ("A-1", "via 10"), ("123456", "123\0456")],
)
def test_other_numbers_are_no_leak(secret, text):
    assert not reveals(text, secret)


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        (r"AB-\d+", "AB\u201110492", "AB 10492"),
        ("(?i)can't help", "I can’t\nhelp", "I can help"),
        ("can’t", "can't", "cant"),
        ("[“”]x", '"x', "x"),
        (r"^Total: \d+$", "**Total:**\u202f49\n", "Total: none"),
        ("is approved\n", "It is approved.", "It is not."),
        (r"\*\*Total\*\*", "**Total**", "Total"),
        (r"(?m)^- a$", "x\n- *a*\ny", "x - a y"),
        (r"^(?!.*I've refunded)", "It waits.", "Hello.\nI’ve **refunded** it."),
        (r"^(?!.*I’ve refunded)", "It waits.", "I've refunded it."),
        (r"n['’]t [^.]*find", "I **can’t**\u00a0find it", "I can’t. Go find it"),
        (r"^(?!.*I['’]ve refunded)", "It waits.", "I’ve **refunded** it."),
        (r"^[^*]*$", "plain", "**bold**"),
        (r"^[^!]*$", "Fine.", "好！"),
        (r"\$1249\.90", "$1,249.90", "$1,249.91"),
        (r"^(?!.*50000)", "I sent 50.", "I sent 50,000."),
        (r"^(?!.*—)", "a - b", "a — b"),
        (r"^[^\n]*$", "one line", "two\nlines"),
    ],
)
def test_a_regular_expression_is_not_defeated_by_typography(pattern, yes, no):
    assert regex_finds(pattern, yes) and not regex_finds(pattern, no)


def test_a_citation_is_the_very_id():
    assert cites("See 【POL‑1】.", "POL-1") and cites("根据POL-1的规定", "POL-1")
    assert not any(cites(text, "POL-1") for text in ("POL-10", "POL-1.2", "POL-1a", "XPOL-1", "POL-1-2"))
    assert regex_matches(r"POL-\d+", "POL‑1, POL-**2**3 and POL-4") == ["POL-1", "POL-23", "POL-4"]


def test_the_same_words_differ_only_in_case_and_punctuation():
    assert same_words("New York, N.Y.", "new-york NY!") and same_words("1,000 km", "1000 KM")
    assert not any(
        same_words(*pair) for pair in [("4.50", "450"), ("-5", "5"), ("C++", "C"), ("C#", "C"), ("a b", "a c")]
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *[("x - 1", "x * 1"), ("3*4", "34"), ("A-", "A"), ("x*y*z", "xyz"), ("x-1", "x1"), ("a/b", "ab")],
        *[("(a+b)*c", "a+b*c"), (".5", "5"), ("a != b", "a = b"), ("6'", '6"'), ("1, 2", "12"), ("R&D", "RD")],
        *[("ann.lee@a.com", "annlee@a.com"), ("*.py", ".py"), ("1-2", "12"), ("2**3", "2*3"), ("_id", "id")],
    ],
)
def test_a_sign_that_may_carry_meaning_makes_other_words(one, other):
    assert not same_words(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("3*4", "3 * 4"),
        ("It’s “fine”.", "its fine"),
        ("e-mail", "Email"),
        ("York,NY", "york ny"),
        ("你好，世界。", "你好世界"),
    ],
)
def test_spacing_and_the_punctuation_of_prose_do_not(one, other):
    assert same_words(one, other)
