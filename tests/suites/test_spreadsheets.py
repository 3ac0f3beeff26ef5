from evalmatrix.run.project import Project

SUITE = """
cases_from: Help desk.csv
columns: {Question: user, "Must say (any case)": answer_includes, Owner: null, Why: description}
"""
HEADER = "question;Must say (any case);Owner;Remarks;Why\n"
ROWS = ["Where is AB-1?;49.90;Ann;from a ticket;often asked\n", "在哪里?;shipped;Bo;;\n"]


def cases(em, rows):
    em.write("suites/desk.yaml", SUITE)
    em.write("suites/Help desk.csv", HEADER + "".join(rows))
    return Project(em.root).cases()


def test_a_sheet_keeps_its_own_headings_and_needs_no_id(em):
    first, second = cases(em, [";;;Orders come first;\n", *ROWS])
    assert (first.turns[0].user, first.expect.answer_includes) == ("Where is AB-1?", [("49.90",)])
    assert first.id.startswith("help_desk-where-is-ab-1-")
    assert second.turns[0].user == "在哪里?"


def test_sorting_rows_or_changing_an_expectation_keeps_the_ids(em):
    before = [case.id for case in cases(em, ROWS)]
    after = [case.id for case in cases(em, [ROWS[1], ROWS[0].replace("49.90", "lost")])]
    assert after == before[::-1]
    assert len({case.id for case in cases(em, ROWS * 2)}) == 4


def test_a_wrong_or_missing_mapping_is_named(em):
    cases(em, ROWS)
    em.write("suites/desk.yaml", SUITE.replace("answer_includes", "answer_include"))
    assert 'desk.yaml:2:1: "answer_include" is no key of a case; did you mean' in em("validate", exits=2).stderr
    em.write("suites/desk.yaml", SUITE.replace("Owner: null, ", ""))
    assert "`columns: {Owner: KEY}`" in em("validate", exits=2).stderr


def test_json_lines_are_mapped_too(em):
    em.write("suites/a.yaml", "cases_from: a.jsonl\ncolumns: {q: user, a: answer_includes, by: null}")
    em.write("suites/a.jsonl", '{"q": "Hi", "a": "hello", "by": "Ann", "expect": {"max_calls": 0}}')
    [case] = Project(em.root).cases()
    assert (case.turns[0].user, case.expect.checks()) == ("Hi", ["answer_includes", "max_calls"])


def test_included_defaults_can_be_left_out(em):
    em.write("suites/base.yaml", "defaults: {class: migration}")
    em.write(
        "suites/a.yaml", "include: base.yaml\ninclude_defaults: false\ncases: {id: a, user: Hi, expect: {says: x}}"
    )
    assert Project(em.root).cases()[0].kind == "ordinary"
