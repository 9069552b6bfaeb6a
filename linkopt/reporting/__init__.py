"""Showing the results of links and calibrations: as sentences, tables, CSV files and HTML pages."""
