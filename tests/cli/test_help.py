from click.testing import CliRunner

from thinwire.cli.main import main


def test_the_everyday_commands_come_first_and_take_a_line_each():
    first = CliRunner().invoke(main, ["--help"]).output.split("\n\n")[3]

    names = [line.split()[0] for line in first.splitlines()]
    assert names == ["Everyday:", "install", "tune", "status", "stats", "dashboard"]
