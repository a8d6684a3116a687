"""A Griffe extension that makes the API reference consistent with the signatures.

By default, Griffe assigns the type and the default of the first name in ``link, levels, rare`` to
all three, and treats the first value of ``{"a", "b"}`` as the default.
"""

import griffe


class CorrectedDocstring(griffe.Docstring):
    """A docstring whose parameters are corrected lazily, when the site's build parses it."""

    def parse(self, *args, **options):
        """Return the sections, with the signature's defaults and without inferred types."""
        sections = super().parse(*args, **options)
        for section in sections:
            if section.kind is griffe.DocstringSectionKind.parameters:
                for entry in section.value:
                    if entry.name in self.parent.parameters:
                        entry.value = self.parent.parameters[entry.name].default
                    if f"\n{entry.name} :" not in self.value:
                        entry.annotation = None
        return sections


class SignatureCorrectionExtension(griffe.Extension):
    """An extension that replaces every docstring with a ``CorrectedDocstring``."""

    def on_object(self, *, obj, **_):
        """Replace the docstring of ``obj``, if it has one, with a ``CorrectedDocstring``."""
        if (docstring := obj.docstring) is not None:
            obj.docstring = CorrectedDocstring(
                docstring.value,
                parent=obj,
                parser=docstring.parser,
                parser_options=docstring.parser_options,
            )
