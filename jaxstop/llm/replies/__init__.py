"""Read a language model's response: its thinking, its answer and its bill.

`reply` is the one reader. It takes token counts and prices from `usage`, finds the end of the
reasoning with `thinking`, and is given an extractor of answers from `answer_patterns`.
"""
