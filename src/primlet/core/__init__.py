"""Values that every layer shares: types, layouts, attributes, plans and errors."""
