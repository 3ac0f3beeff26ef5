import pytest

from evalmatrix.run.project import Project

SUITE = "cases_from: q.csv\ncolumns: {Question: user, Must mention: answer_includes}"


@pytest.mark.parametrize("titles", ["Support questions\n", "Support questions,\n,\n,As of March\n"])
def test_titles_above_a_sheets_headings_are_passed_over(em, titles):
    em.write("suites/q.yaml", SUITE)
    em.write("suites/q.csv", f"{titles}Question,Must mention\nWhere is AB-1?,lost\n")
    [case] = Project(em.root).cases()
    assert (case.turns[0].user, case.expect.answer_includes) == ("Where is AB-1?", [("lost",)])
