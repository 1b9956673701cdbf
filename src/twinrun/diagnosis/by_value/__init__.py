"""Find the line at which two runs part, from the values that they compute. Nothing here knows a kind of program.

1. `matching.py`: a value is shared if the other run computed it too, anywhere and however spelled.
2. `walk.py`: from a result that is not shared, go back to the operation whose inputs all are. A harmless respelling
   ends in a shared value, so the walk never enters it.
3. `transplant.py`: run B again with A's value at that place. If the result then agrees, that is proof.
4. `places.py` and `state.py`: name the lines. `kinds.py`: last of all, name the kind, from where the place lies.

`explain.py` takes these steps in turn, and `description.py` words the outcome.
"""
