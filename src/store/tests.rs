//! Every statement, on SQLite and, under the feature `lab`, on PostgreSQL.
