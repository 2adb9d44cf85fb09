"""Config → objects; train or reuse; evaluate; sweep.

Torch, Lightning and pandas take seconds to import, so the files that check a configuration import
them only inside the functions that need them.
"""
