import pytest

from tests.support.desk import write
from tests.support.gateway import thinwire
from thinwire.features.doctor.checks import check_budgets
from thinwire.store.config.settings import Settings
from thinwire.store.config.sources import load_config


async def test_every_setting_is_printed_with_its_source(home):
    write(home.config, 'mode = "max"\nholdout = 10')

    report = (await thinwire("config", "--json", env={"THINWIRE_MODE": "observe"})).json()

    settings = report["settings"]
    assert list(settings) == list(Settings.model_fields)
    assert settings["mode"] == {"value": "observe", "source": "the variable THINWIRE_MODE"}
    assert settings["holdout"] == {"value": 10, "source": str(home.config)}
    assert settings["port"] == {"value": 8484, "source": "default"}
    assert report["config_file"] == str(home.config)


async def test_no_token_is_printed(home):
    url = "https://team.example/llm/t/secret-3"
    write(home.config, f'token = "secret-1"\nurl = "{url}"\n[users]\nzoe = "secret-2"')

    done = await thinwire("config")

    assert "https://team.example/llm/t/***" in done.stdout
    assert "zoe" in done.stdout
    assert "secret" not in done.stdout


@pytest.mark.parametrize(
    ("table", "line"),
    [
        ("budgets", "budget_usd_per_day = 0"),
        ("aliases", 'mode = "observe"'),
        ("users", 'token = "secret"'),
        ("models.own", "keep_warm = true"),
        ("levers.claude.own", "budgets.ci = 1"),
    ],
)
async def test_a_setting_inside_a_table_is_an_error_that_says_where_it_goes(home, table, line):
    write(home.config, f"[{table}]\n{line}\n")

    done = await thinwire("config")

    assert done.status == 2 and f"inside the table [{table}]. Move it to the top" in done.stderr
    assert "secret" not in done.stderr


async def test_a_user_may_have_a_settings_name_where_that_is_plain(home):
    write(home.config, "budgets = {store = 5}\n[levers.thinwire.x.settings]\nmode = 'max'\n")
    assert (await thinwire("config")).status == 0


def test_doctor_names_a_budget_that_matches_no_user(home):
    write(home.config, '[users]\nci = "cis"\nann = "anns"\n[budgets]\nCI = 1\nann = 1\n')

    (check,) = check_budgets(load_config())

    assert (check.status, check.fix) == ("failed", 'Did you mean "ci"?') and '"CI"' in check.detail
