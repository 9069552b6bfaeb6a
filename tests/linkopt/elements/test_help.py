"""What `help` and a notebook's tooltip show of the records that describe a link."""

import inspect
import pydoc

import pytest

import linkopt
from linkopt.spec.records import StrictRecord


class Splitter(linkopt.Element):
    """A user's own element."""

    ports: int
    loss_db: linkopt.PerChannelValue = 3.0


EXPORTED = [getattr(linkopt, name) for name in linkopt.__all__]
RECORDS = [each for each in EXPORTED if inspect.isclass(each) and issubclass(each, StrictRecord)]


@pytest.mark.parametrize("record", [*RECORDS, Splitter])
def test_help_shows_the_keys_and_the_docstring_without_validators(record):
    signature = inspect.signature(record)
    assert signature.parameters.keys() == record.model_fields.keys()
    assert len(str(signature)) < 30 * len(record.model_fields)
    page = pydoc.render_doc(record, renderer=pydoc.plaintext)
    assert record.__doc__.splitlines()[0] in page and "replace(" in page
    assert not [word for word in ("Validator", "Annotated", "model_dump") if word in page]


def test_a_signature_has_the_defaults_and_a_records_own_keys_first():
    expected = (
        "(*, ports, loss_db=3.0, name='', device='', component='', tie='', extra_loss_db=0.0)"
    )
    assert str(inspect.signature(Splitter)) == expected
