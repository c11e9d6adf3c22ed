"""What every app shares: the change log, the journal, SQL and the API's conventions."""
