"""The random forest (section 3.1), grown on features of one byte each."""
