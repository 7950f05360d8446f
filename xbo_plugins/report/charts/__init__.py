"""Figures as Plotly specification dictionaries, which a page embeds without importing Plotly."""
