import numba

from pipeline.reporting.terminal.compiling import report_compilation


def test_the_notice_is_printed_once_and_only_on_compilation(capsys):
    double = numba.njit(lambda number: 2 * number)
    for expected_count in (1, 0):
        with report_compilation():
            assert double(1) == double(1.0) == 2
        assert capsys.readouterr().err.count("Compiling") == expected_count
