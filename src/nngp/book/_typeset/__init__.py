"""Evaluates an equation as it is typeset.

Read in this order: `spelling` and `pieces` strip the layout, `names` finds what the check has
bound, `reading` parses by `grammar.lark`, `point` chooses values, `evaluation` computes with
`arithmetic` and `calculus`, `proof` asks SymPy, and `equation` tests every link.
"""
