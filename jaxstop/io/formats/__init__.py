"""From the bytes of any table format to a `Sheet` of named columns, whatever they mean."""
