from tests.worker import kinds


class TestPostgres(kinds.Waking, kinds.Tenants):
    pass
