"""An engine's agents taken together: checked, and each given its toolbox."""
