from importlib import metadata

import haarvest


def test_package_has_version():
    assert haarvest.__version__ == metadata.version("haarvest")
    assert not hasattr(haarvest, "absent")
