"""Reading logs as people save them: `sources` opens, `columns` picks, `cells` parses, `reader` adds up."""
