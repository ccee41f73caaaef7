"""The only code that knows a results folder: its layout, scan ids, tables, stored scans, pseudonyms and lock."""
