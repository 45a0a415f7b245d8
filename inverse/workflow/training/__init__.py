"""How `sample` makes a surrogate good enough: by refining one, or by emulating a black box."""
