import io

from rich.console import Console

from fairtrial.report.console import Table, print_table

CELLS = Table(
    ["track", "metric", "idea - baseline", "findings"],
    [
        ["language", "bits_per_byte", "-0.2468 (-0.2655 to -0.2317)", ""],
        ["control", "mse", "1", "x"],
    ],
)


def printed(width, is_terminal):
    file = io.StringIO()
    console = Console(file=file, width=width, force_terminal=is_terminal, color_system=None)
    print_table(console, CELLS)
    return [" ".join(line.split()) for line in file.getvalue().splitlines() if line.strip()]


def test_a_log_and_a_wide_terminal_get_a_line_for_each_row():
    assert (
        printed(50, False)
        == printed(100, True)
        == [
            "track metric idea - baseline findings",
            "language bits_per_byte -0.2468 (-0.2655 to -0.2317)",
            "control mse 1 x",
        ]
    )


def test_a_narrow_terminal_gets_a_list_for_each_row_with_no_broken_word():
    assert printed(50, True)[:4] == [
        "track language",
        "metric bits_per_byte",
        "idea - baseline -0.2468 (-0.2655 to -0.2317)",
        "track control",
    ]
