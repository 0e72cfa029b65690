"""Objects whose methods compiled code resolves at compile time."""

from typing import Any

from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model


class StaticInterface:
    """A stateless object whose static `jit_internal` methods compiled code can call.

    Each subclass is a distinct numba type. As a field of an `ArrayStruct` it therefore
    costs no run-time dispatch, and only the subclasses in use are compiled.
    """

    _address = 0

    @property
    def _numba_type_(self) -> types.Type:
        return _InterfaceType(type(self))


class _InterfaceType(types.Type):
    def __init__(self, python_class: type) -> None:
        self.python_class = python_class
        super().__init__(f"{python_class.__module__}.{python_class.__qualname__}")


@register_model(_InterfaceType)
class _InterfaceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, interface_type: _InterfaceType) -> None:
        word = manager.lookup(types.intp).get_value_type()
        super().__init__(manager, interface_type, word)


@infer_getattr
class _MethodTemplate(AttributeTemplate):
    key = _InterfaceType

    def generic_resolve(self, interface_type: _InterfaceType, name: str) -> Any:  # type: ignore[override]
        method = getattr(interface_type.python_class, name)
        return self.context.resolve_value_type(method)


@lower_getattr_generic(_InterfaceType)
def _lower_method(context: Any, *_: Any) -> Any:
    return context.get_dummy_value()  # the method's type identifies it
