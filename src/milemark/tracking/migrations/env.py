"""Alembic's entry point. `milemark.tracking.sql` hands it an open connection."""

from alembic import context

from milemark.tracking.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
