// A one-time link is spent by a POST, so that a program which only previews the link leaves it usable.

document.querySelector('form')?.submit();
