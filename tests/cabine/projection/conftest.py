from contextlib import ExitStack, closing

import pytest

from cabine.pix.time import DAY
from cabine.projection import embedded, migrations, shared


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, new_ispb):
    """Makes an empty projection, whose writer it is."""

    def connect():
        if request.param == "sqlite":
            database = embedded.connect(":memory:")
        else:
            options = shared.options_of(request.getfixturevalue("postgresql").url)
            database = shared.SharedDatabase(options, new_ispb(), 120 * DAY, serves_requests=False)
        stack.enter_context(closing(database))
        migrations.migrate(database, "topics")
        assert database.become_writer()
        return database

    with ExitStack() as stack:
        yield connect
