"""scikit-learn's parameter protocol, without the second that importing scikit-learn costs."""

import inspect
from typing import Any, Self

from rhobust._utils.errors import InputError, choices


class Parameters:
    """An object that is nothing but its constructor's arguments, so a grid search can vary them."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, untouched."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: getattr(self, name) for name in names}

    def set_params(self, **changes: Any) -> Self:
        """Change arguments in place. They are checked as the constructor checks them."""
        vars(self).update(vars(self.replace(**changes)))
        return self

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        current = self.get_params()
        if unknown := changes.keys() - current.keys():
            name = min(unknown)
            raise InputError(f"{type(self).__name__} has no parameter {name!r}. {choices(name, current)}")
        return type(self)(**current | changes)

    def __repr__(self) -> str:
        declared = inspect.signature(type(self).__init__).parameters
        shown = []
        for name, value in self.get_params().items():
            text = repr(value)
            if name not in declared or text != repr(declared[name].default):
                long = "\n" in text or (len(text) > 80 and not isinstance(value, str))
                shown.append(f"{name}={f'<{len(value)} values>' if long else text}")
        return f"{type(self).__name__}({', '.join(shown)})"
