"""What the readers of Word, PDF, HTML, slides and the like have in common.

notation    how raised text, tables, notes and pictures are written, in every format
counters    list numbers as letters and numerals
symbols     the characters of the Symbol, Wingdings and Dingbats fonts
package     the zip of XML parts that an Office or OpenDocument file is
word_*      Word's styles and list numbers, and the records of its old binary format
flows       paragraphs and tables in RTF and .doc
slides      the order of a slide's shapes
drawings    Office's text boxes, tables, charts and SmartArt
equations   Office's equations, and MathML
css         what a page's style sheets hide, strike or raise
pdf_*       a PDF page's characters, lines and form fields, as phrases with places
phrases     text and ruled lines at their places on a page
layout      phrases in reading order; `ruled` and `grids` find its tables
hyphens     words that a line's end has split
bidi        right-to-left text, from the order in which it is drawn
recognition phrases with places, from a picture
"""
