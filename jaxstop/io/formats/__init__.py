"""From the bytes of any table format to a `Sheet` of named columns, whatever they mean.

`sources` is the way in, and chooses a reader by the file's content. Libraries decode the bytes.
These files choose the header, the separator and the decimal mark, because they know which columns
are wanted and a general sniffer does not.
"""
