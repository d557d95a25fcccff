"""From pages to one document: joins, running headers, headings, links and corrections."""
