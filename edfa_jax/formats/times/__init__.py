"""The times in a table's rows.

`columns` recognizes their headers and `cells` reads them, with the help of `date_order` for the
order of day, month and year, and of `zones` for time zones.
"""
