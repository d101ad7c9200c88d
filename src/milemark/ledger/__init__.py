"""Accounting: the ledger, its reasons, and validity statistics."""
