"""Tables, figures and the HTML report, made from results alone."""
