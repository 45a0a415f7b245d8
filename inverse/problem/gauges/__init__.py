"""Water levels as agencies and surveyors record them."""
