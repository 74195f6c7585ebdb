from typing import Any

Object = dict[str, Any]
