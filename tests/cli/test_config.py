from tests.support.desk import write
from tests.support.gateway import thinwire
from thinwire.gateway.config.settings import Settings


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
