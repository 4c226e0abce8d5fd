"""A serializer whose values only it can read."""

import pickle


class Pickler:
    def dumps_typed(self, value):
        return "pickle", pickle.dumps(value)

    def loads_typed(self, value):
        return pickle.loads(value[1])
