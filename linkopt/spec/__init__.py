"""The strict records that describe a link, in Python and in files alike."""
